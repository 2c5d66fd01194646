# Removing waits for the requests that were submitted.
graphs: {g: models/sliced.onnxtxt}
steps:
  - add: g
  - {submit: g, count: 6, inputs: {x: [0, 1, 2]}, outputs: {y: [2, 4]}}
  - jobs: 80
  - remove: g
  - add: g
  - {run: g, inputs: {x: [5]}, outputs: {y: [10]}}
