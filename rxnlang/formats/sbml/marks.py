"""Prefixes of the ids by which a file that rxnlang wrote says what SBML itself cannot."""

# A function that gives the ODE flux of `mass_action`, whose propensity differs from it.
MASS_ACTION = "rxnlang_mass_action"
# A priority that only keeps simultaneous events in the order of the file.
FILE_ORDER = "rxnlang_file_order"
