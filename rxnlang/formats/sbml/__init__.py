"""SBML Levels 2 and 3. Reading needs python-libsbml; writing needs nothing."""
