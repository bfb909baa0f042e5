<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model substanceUnits="item" extentUnits="item">
    <listOfFunctionDefinitions>
      <functionDefinition id="rxnlang_mass_action_2">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <lambda>
            <bvar>
              <ci>k</ci>
            </bvar>
            <bvar>
              <ci>x1</ci>
            </bvar>
            <apply>
              <times />
              <ci>k</ci>
              <apply>
                <power />
                <ci>x1</ci>
                <cn>2</cn>
              </apply>
            </apply>
          </lambda>
        </math>
      </functionDefinition>
    </listOfFunctionDefinitions>
    <listOfCompartments>
      <compartment id="cell" size="1" spatialDimensions="3" constant="true" />
    </listOfCompartments>
    <listOfSpecies>
      <species id="P" compartment="cell" initialAmount="12" hasOnlySubstanceUnits="true" boundaryCondition="false" constant="false" />
      <species id="D" compartment="cell" initialAmount="0" hasOnlySubstanceUnits="true" boundaryCondition="false" constant="false" />
    </listOfSpecies>
    <listOfParameters>
      <parameter id="k" value="30" constant="false" />
      <parameter id="T" value="2" constant="true" />
      <parameter id="V" value="1" constant="false" />
      <parameter id="total" constant="false" />
      <parameter id="rxnlang_firings_1" value="0" constant="false" />
      <parameter id="rxnlang_firings_3" value="0" constant="false" />
    </listOfParameters>
    <listOfRules>
      <rateRule variable="V">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply>
            <times />
            <apply>
              <divide />
              <apply>
                <ln />
                <cn>2</cn>
              </apply>
              <ci>T</ci>
            </apply>
            <ci>V</ci>
          </apply>
        </math>
      </rateRule>
      <assignmentRule variable="total">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply>
            <plus />
            <ci>P</ci>
            <apply>
              <times />
              <cn>2</cn>
              <ci>D</ci>
            </apply>
          </apply>
        </math>
      </assignmentRule>
    </listOfRules>
    <listOfReactions>
      <reaction id="R1" reversible="false">
        <listOfProducts>
          <speciesReference species="P" stoichiometry="1" constant="true" />
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times />
              <ci>k</ci>
              <ci>V</ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="dimers_forward" reversible="false">
        <listOfReactants>
          <speciesReference species="P" stoichiometry="2" constant="true" />
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="D" stoichiometry="1" constant="true" />
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <ci>rxnlang_mass_action_2</ci>
              <cn>0.02</cn>
              <ci>P</ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="dimers_backward" reversible="false">
        <listOfReactants>
          <speciesReference species="D" stoichiometry="1" constant="true" />
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="P" stoichiometry="2" constant="true" />
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times />
              <cn>0.3</cn>
              <ci>D</ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
    </listOfReactions>
    <listOfEvents>
      <event id="event1" useValuesFromTriggerTime="false">
        <trigger initialValue="false" persistent="true">
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <geq />
              <apply>
                <times />
                <csymbol encoding="text" definitionURL="http://www.sbml.org/sbml/symbols/time">time</csymbol>
                <cn>1.000000000001</cn>
              </apply>
              <apply>
                <plus />
                <ci>T</ci>
                <apply>
                  <times />
                  <ci>T</ci>
                  <ci>rxnlang_firings_1</ci>
                </apply>
              </apply>
            </apply>
          </math>
        </trigger>
        <priority id="rxnlang_file_order_1">
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <cn>4</cn>
          </math>
        </priority>
        <listOfEventAssignments>
          <eventAssignment variable="V">
            <math xmlns="http://www.w3.org/1998/Math/MathML">
              <apply>
                <divide />
                <ci>V</ci>
                <cn>2</cn>
              </apply>
            </math>
          </eventAssignment>
          <eventAssignment variable="P">
            <math xmlns="http://www.w3.org/1998/Math/MathML">
              <apply>
                <floor />
                <apply>
                  <divide />
                  <ci>P</ci>
                  <cn>2</cn>
                </apply>
              </apply>
            </math>
          </eventAssignment>
          <eventAssignment variable="D">
            <math xmlns="http://www.w3.org/1998/Math/MathML">
              <apply>
                <floor />
                <apply>
                  <divide />
                  <ci>D</ci>
                  <cn>2</cn>
                </apply>
              </apply>
            </math>
          </eventAssignment>
          <eventAssignment variable="rxnlang_firings_1">
            <math xmlns="http://www.w3.org/1998/Math/MathML">
              <apply>
                <plus />
                <ci>rxnlang_firings_1</ci>
                <cn>1</cn>
              </apply>
            </math>
          </eventAssignment>
        </listOfEventAssignments>
      </event>
      <event id="event2" useValuesFromTriggerTime="false">
        <trigger initialValue="false" persistent="true">
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <geq />
              <apply>
                <times />
                <csymbol encoding="text" definitionURL="http://www.sbml.org/sbml/symbols/time">time</csymbol>
                <cn>1.000000000001</cn>
              </apply>
              <cn>4</cn>
            </apply>
          </math>
        </trigger>
        <priority id="rxnlang_file_order_2">
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <cn>3</cn>
          </math>
        </priority>
        <listOfEventAssignments>
          <eventAssignment variable="k">
            <math xmlns="http://www.w3.org/1998/Math/MathML">
              <apply>
                <times />
                <cn>2</cn>
                <ci>k</ci>
              </apply>
            </math>
          </eventAssignment>
          <eventAssignment variable="P">
            <math xmlns="http://www.w3.org/1998/Math/MathML">
              <apply>
                <plus />
                <ci>P</ci>
                <apply>
                  <times />
                  <cn>2</cn>
                  <ci>k</ci>
                </apply>
              </apply>
            </math>
          </eventAssignment>
        </listOfEventAssignments>
      </event>
      <event id="event3" useValuesFromTriggerTime="false">
        <trigger initialValue="false" persistent="true">
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <and />
              <apply>
                <geq />
                <ci>D</ci>
                <cn>7</cn>
              </apply>
              <apply>
                <eq />
                <ci>rxnlang_firings_3</ci>
                <cn>0</cn>
              </apply>
            </apply>
          </math>
        </trigger>
        <priority id="rxnlang_file_order_3">
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <cn>2</cn>
          </math>
        </priority>
        <listOfEventAssignments>
          <eventAssignment variable="k">
            <math xmlns="http://www.w3.org/1998/Math/MathML">
              <apply>
                <divide />
                <ci>k</ci>
                <cn>3</cn>
              </apply>
            </math>
          </eventAssignment>
          <eventAssignment variable="rxnlang_firings_3">
            <math xmlns="http://www.w3.org/1998/Math/MathML">
              <apply>
                <plus />
                <ci>rxnlang_firings_3</ci>
                <cn>1</cn>
              </apply>
            </math>
          </eventAssignment>
        </listOfEventAssignments>
      </event>
      <event id="event4" useValuesFromTriggerTime="false">
        <trigger initialValue="false" persistent="true">
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <gt />
              <ci>P</ci>
              <cn>70</cn>
            </apply>
          </math>
        </trigger>
        <priority id="rxnlang_file_order_4">
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <cn>1</cn>
          </math>
        </priority>
        <listOfEventAssignments>
          <eventAssignment variable="P">
            <math xmlns="http://www.w3.org/1998/Math/MathML">
              <cn>5</cn>
            </math>
          </eventAssignment>
        </listOfEventAssignments>
      </event>
    </listOfEvents>
  </model>
</sbml>
