# Compiling and loading ahead leave the first run nothing to prepare.
graphs: {g: models/dense.onnxtxt}
steps:
  - add: g
  - compile: g
  - {expect: g, counts: {compiles: 1, loaded: 0, launches: 0}}
  - {load: g, inputs: {x: [[0, 0]]}}
  - {expect: g, counts: {compiles: 1, loaded: 1, launches: 0}, messages: [CompileSlice, Loaded]}
  - {run: g, inputs: {x: [[1, 1]]}, outputs: {y: [[4, 6]]}}
  - {expect: session, messages: [Launch], never: [CompileSlice, Load]}
