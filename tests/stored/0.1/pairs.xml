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
      <species id="A" compartment="cell" initialAmount="20" hasOnlySubstanceUnits="true" boundaryCondition="false" constant="false" />
      <species id="B" compartment="cell" initialAmount="0" hasOnlySubstanceUnits="true" boundaryCondition="false" constant="false" />
      <species id="C" compartment="cell" initialAmount="15" hasOnlySubstanceUnits="true" boundaryCondition="false" constant="false" />
      <species id="E" compartment="cell" initialAmount="0" hasOnlySubstanceUnits="true" boundaryCondition="false" constant="false" />
    </listOfSpecies>
    <listOfParameters>
      <parameter id="k" value="0.05" constant="true" />
    </listOfParameters>
    <listOfReactions>
      <reaction id="R1" reversible="false">
        <listOfReactants>
          <speciesReference species="A" stoichiometry="2" constant="true" />
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="B" stoichiometry="1" constant="true" />
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <ci>rxnlang_mass_action_2</ci>
              <ci>k</ci>
              <ci>A</ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="R2" reversible="false">
        <listOfReactants>
          <speciesReference species="B" stoichiometry="1" constant="true" />
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="A" stoichiometry="2" constant="true" />
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <ci>B</ci>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="R3" reversible="false">
        <listOfReactants>
          <speciesReference species="C" stoichiometry="2" constant="true" />
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="E" stoichiometry="1" constant="true" />
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times />
              <apply>
                <times />
                <ci>k</ci>
                <ci>C</ci>
              </apply>
              <apply>
                <plus />
                <ci>C</ci>
                <cn>-1</cn>
              </apply>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="R4" reversible="false">
        <listOfProducts>
          <speciesReference species="E" stoichiometry="1" constant="true" />
        </listOfProducts>
        <listOfModifiers>
          <modifierSpeciesReference species="C" />
        </listOfModifiers>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times />
              <apply>
                <times />
                <cn>0.01</cn>
                <ci>C</ci>
              </apply>
              <ci>C</ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
    </listOfReactions>
  </model>
</sbml>
