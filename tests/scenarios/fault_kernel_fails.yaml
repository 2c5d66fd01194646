# A failing kernel harms no other request.
graphs: {g: models/sliced.onnxtxt}
steps:
  - add: g
  - {fault: kernel_fails, node: twice, skip: 1}
  - {submit: g, count: 5, inputs: {x: [1, 0]}, error: [ok, internal], says: twice}
  - settle
  - {expect: g, counts: {succeeded: 4, failed: 1}}
