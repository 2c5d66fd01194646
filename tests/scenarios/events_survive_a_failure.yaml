# A stream whose kernel fails still issues its record, so the other one ends too.
session: {devices: "sim:910b2"}
graphs: {g: {file: models/forked.onnxtxt, options: {nodes: {right: {label: side}}}}}
steps:
  - add: g
  - {fault: kernel_fails, node: right}
  - {run: g, inputs: {x: [-1, 1]}, error: internal, says: ["'right'", "float32[2]", stream, request]}
  - {expect: session, messages: [EventRecorded]}
  - {run: g, inputs: {x: [-1, 1]}, outputs: {y: [[0]]}}
