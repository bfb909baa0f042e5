"""The marks by which a file that rxnlang wrote says what SBML itself cannot."""

from rxnlang.expr.nodes import TIME
from rxnlang.network.statements import INSTANT

# Three periods of 0.1 end just after 0.3. By this clock they have ended at 0.3, as they have here.
FAST_CLOCK = TIME * (1 + INSTANT)


# The rest begin ids.
# A function that gives the ODE flux of `mass_action`, whose propensity differs from it.
MASS_ACTION = "rxnlang_mass_action"
# A parameter that counts the firings of an `every` or a `once`.
FIRINGS = "rxnlang_firings"
# A priority that only keeps simultaneous events in the order of the file.
FILE_ORDER = "rxnlang_file_order"
# The one compartment.
COMPARTMENT = "cell"
