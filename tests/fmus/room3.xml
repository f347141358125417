<?xml version="1.0" encoding="UTF-8"?>
<fmiModelDescription fmiVersion="3.0" modelName="room" instantiationToken="room3">
  <CoSimulation modelIdentifier="room" canHandleVariableCommunicationStepSize="true" canGetAndSetFMUState="true" canSerializeFMUState="true"/>
  <UnitDefinitions>
    <Unit name="W"/><Unit name="K"/><Unit name="K/W"/><Unit name="J/K"/><Unit name="J"/><Unit name="s"/>
  </UnitDefinitions>
  <TypeDefinitions>
    <Float64Type name="Temperature" unit="K" min="200" max="400"/>
    <EnumerationType name="Stage"><Item name="low" value="1"/><Item name="high" value="2"/></EnumerationType>
  </TypeDefinitions>
  <LogCategories><Category name="logEvents"/><Category name="logStatusError"/></LogCategories>
  <ModelVariables>
    <Float64 name="time" valueReference="0" causality="independent" unit="s"/>
    <Float64 name="Q" valueReference="1" causality="input" description="heating" unit="W" min="0" max="5000" start="100"/>
    <Float64 name="T" valueReference="2" causality="output" declaredType="Temperature"/>
    <Float64 name="wall.R" valueReference="3" causality="parameter" variability="fixed" unit="K/W" min="0.001" start="0.01"/>
    <Float64 name="C" valueReference="4" causality="parameter" variability="fixed" unit="J/K" start="2e6"/>
    <Float64 name="T_start" valueReference="5" causality="parameter" variability="fixed" declaredType="Temperature" start="293.15"/>
    <Float64 name="T_mean" valueReference="6" causality="parameter" variability="tunable" declaredType="Temperature" start="283.15"/>
    <Float64 name="weather.T[1]" valueReference="7" declaredType="Temperature"/>
    <Float64 name="zones" valueReference="14" unit="K"><Dimension start="3"/></Float64>
    <Float64 name="energy" valueReference="8" causality="output" initial="exact" unit="J" min="0" max="1.7976931348623157e308" start="0"/>
    <Enumeration name="stage" valueReference="9" causality="input" declaredType="Stage" start="1"/>
    <Int32 name="steps" valueReference="10" causality="output"/>
    <Boolean name="on" valueReference="11" causality="input" start="true"/>
    <Boolean name="warm" valueReference="12" causality="output"/>
    <String name="label" valueReference="13" causality="parameter" variability="fixed"><Start value="room"/></String>
    <Float64 name="shares" valueReference="15" causality="parameter" variability="tunable" start="1 1 1"><Dimension start="3"/></Float64>
    <Int32 name="resets" valueReference="16"/>
    <Boolean name="steady" valueReference="17" causality="parameter" variability="fixed" start="false"/>
    <Float64 name="end" valueReference="18" causality="parameter" variability="fixed" start="1e12"/>
    <Float64 name="stop" valueReference="19"/>
    <String name="name" valueReference="20"/>
    <Int32 name="states" valueReference="21"/>
    <Float64 name="loss" valueReference="22" unit="W"/>
  </ModelVariables>
  <ModelStructure>
    <Output valueReference="2"/><Output valueReference="8"/><Output valueReference="10"/><Output valueReference="12"/>
    <InitialUnknown valueReference="2"/><InitialUnknown valueReference="10"/><InitialUnknown valueReference="12"/>
  </ModelStructure>
</fmiModelDescription>
