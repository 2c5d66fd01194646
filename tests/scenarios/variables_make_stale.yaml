# A variable that leaves a plan's guards makes the graph stale until its next run.
graphs:
  g: {file: models/read_state.onnxtxt, options: {variables: [{name: v, input: state}]}}
steps:
  - add: g
  - {set_variable: v, value: [-1, 2]}
  - {run: g, outputs: {y: [1, 2]}}
  - {set_variable: v, value: [-1, 2, 3]}
  - {expect: g, counts: {needs_rebuild: 0}}
  - {set_variable: v, value: [[-1], [2]]}
  - {expect: g, counts: {needs_rebuild: 1}}
  - {run: g, outputs: {y: [[1], [2]]}}
  - {expect: g, counts: {needs_rebuild: 0, compiles: 2}}
