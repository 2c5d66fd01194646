# Running out of events fails the request, and gives its streams back.
graphs: {g: {file: models/forked.onnxtxt, options: {nodes: {right: {label: side}}}}}
steps:
  - add: g
  - fault: no_events
  - {run: g, inputs: {x: [-1]}, error: resource_exhausted}
  - {run: g, inputs: {x: [-1]}, outputs: {y: [[0]]}}
