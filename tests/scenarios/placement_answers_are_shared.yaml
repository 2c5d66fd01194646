# Workers check support for an NPU, and the placer remembers their answers for the next graph.
session: {devices: "sim:910b2"}
graphs: {g: models/dense.onnxtxt}
steps:
  - add: g
  - {run: g, inputs: {x: [[1, 1]]}, outputs: {y: [[4, 6]]}}
  - {expect: session, messages: [CompileSlice, Place, CheckSupport, SupportChecked, Placed, SliceCompiled]}
  - {add: g, as: again}
  - {run: again, inputs: {x: [[1, 1]]}, outputs: {y: [[4, 6]]}}
  - {expect: session, messages: [Place, Placed], never: [CheckSupport]}
