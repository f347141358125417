<?xml version="1.0" encoding="UTF-8"?>
<fmiModelDescription fmiVersion="2.0" modelName="room" guid="room2">
  <CoSimulation modelIdentifier="room" canHandleVariableCommunicationStepSize="true" canGetAndSetFMUstate="true" canSerializeFMUstate="true"/>
  <UnitDefinitions>
    <Unit name="W"/><Unit name="K"/><Unit name="K/W"/><Unit name="J/K"/><Unit name="J"/><Unit name="s"/>
  </UnitDefinitions>
  <TypeDefinitions>
    <SimpleType name="Temperature"><Real unit="K" min="200" max="400"/></SimpleType>
    <SimpleType name="Stage"><Enumeration><Item name="low" value="1"/><Item name="high" value="2"/></Enumeration></SimpleType>
  </TypeDefinitions>
  <LogCategories><Category name="logEvents"/><Category name="logStatusError"/></LogCategories>
  <ModelVariables>
    <ScalarVariable name="time" valueReference="0" causality="independent"><Real unit="s"/></ScalarVariable>
    <ScalarVariable name="Q" valueReference="1" causality="input" description="heating"><Real unit="W" min="0" max="5000" start="100"/></ScalarVariable>
    <ScalarVariable name="T" valueReference="2" causality="output"><Real declaredType="Temperature"/></ScalarVariable>
    <ScalarVariable name="wall.R" valueReference="3" causality="parameter" variability="fixed"><Real unit="K/W" min="0.001" start="0.01"/></ScalarVariable>
    <ScalarVariable name="C" valueReference="4" causality="parameter" variability="fixed"><Real unit="J/K" start="2e6"/></ScalarVariable>
    <ScalarVariable name="T_start" valueReference="5" causality="parameter" variability="fixed"><Real declaredType="Temperature" start="293.15"/></ScalarVariable>
    <ScalarVariable name="T_mean" valueReference="6" causality="parameter" variability="tunable"><Real declaredType="Temperature" start="283.15"/></ScalarVariable>
    <ScalarVariable name="weather.T[1]" valueReference="7"><Real declaredType="Temperature"/></ScalarVariable>
    <ScalarVariable name="energy" valueReference="8" causality="output" initial="exact"><Real unit="J" min="0" max="1.7976931348623157e308" start="0"/></ScalarVariable>
    <ScalarVariable name="stage" valueReference="9" causality="input" variability="discrete"><Enumeration declaredType="Stage" start="1"/></ScalarVariable>
    <ScalarVariable name="steps" valueReference="10" causality="output" variability="discrete"><Integer/></ScalarVariable>
    <ScalarVariable name="on" valueReference="11" causality="input" variability="discrete"><Boolean start="true"/></ScalarVariable>
    <ScalarVariable name="warm" valueReference="12" causality="output" variability="discrete"><Boolean/></ScalarVariable>
    <ScalarVariable name="label" valueReference="13" causality="parameter" variability="fixed"><String start="room"/></ScalarVariable>
    <ScalarVariable name="resets" valueReference="16" variability="discrete"><Integer/></ScalarVariable>
    <ScalarVariable name="steady" valueReference="17" causality="parameter" variability="fixed"><Boolean start="false"/></ScalarVariable>
    <ScalarVariable name="end" valueReference="18" causality="parameter" variability="fixed"><Real start="1e12"/></ScalarVariable>
    <ScalarVariable name="stop" valueReference="19"><Real/></ScalarVariable>
    <ScalarVariable name="name" valueReference="20" variability="discrete"><String/></ScalarVariable>
    <ScalarVariable name="states" valueReference="21" variability="discrete"><Integer/></ScalarVariable>
    <ScalarVariable name="loss" valueReference="22"><Real unit="W"/></ScalarVariable>
  </ModelVariables>
  <ModelStructure>
    <Outputs><Unknown index="3"/><Unknown index="9"/><Unknown index="11"/><Unknown index="13"/></Outputs>
    <InitialUnknowns><Unknown index="3"/><Unknown index="11"/><Unknown index="13"/></InitialUnknowns>
  </ModelStructure>
</fmiModelDescription>
