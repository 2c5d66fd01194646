# A request may be cancelled while it is queued, compiling, loading or running. Its neighbours are not harmed.
graphs: {g: {file: models/forked.onnxtxt, options: {nodes: {right: {label: side}}}}}
steps:
  - add: g
  - {submit: g, name: doomed, inputs: {x: [-1, 1]}, error: [ok, cancelled]}
  - {submit: g, count: 2, inputs: {x: [-1, 1, -1]}, outputs: {y: [[0, 2]]}}
  - jobs: 150
  - cancel: doomed
  - cancel: doomed
  - wait: doomed
