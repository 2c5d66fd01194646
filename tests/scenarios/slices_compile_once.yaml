# Two compilations serve every count of non-zero elements.
graphs: {g: models/sliced.onnxtxt}
steps:
  - add: g
  - {run: g, inputs: {x: [0, 1, 2]}, outputs: {y: [2, 4]}}
  - {run: g, inputs: {x: [3, 1, 2, 0]}, outputs: {y: [6, 2, 4]}}
  - {run: g, inputs: {x: [0, 7]}, outputs: {y: [14]}}
  - {expect: g, counts: {slices: 2, compiles: 2, launches: 6}}
  - {run: g, inputs: {x: [0, 0]}, outputs: {y: []}}
