# A full queue refuses at once, and takes requests again when it has room.
graphs: {g: {file: models/relu.onnxtxt, options: {max_queued: 3}}}
steps:
  - add: g
  - {submit: g, count: 3, inputs: {x: [1]}}
  - {submit: g, count: 2, inputs: {x: [1]}, error: resource_exhausted, says: max_queued}
  - settle
  - {run: g, inputs: {x: [1]}}
  - {expect: g, counts: {refused: 2, succeeded: 4}}
