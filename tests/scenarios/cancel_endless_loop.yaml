# An endless Loop neither blocks other requests nor outlives its cancellation or its deadline.
graphs: {g: models/count_to.onnxtxt}
steps:
  - add: g
  - {submit: g, name: endless, inputs: {trips: 1e18, x: [1]}, error: cancelled}
  - {run: g, inputs: {trips: 3, x: [1]}, outputs: {y: [4]}}
  - {expect: session, pending: endless}
  - cancel: endless
  - wait: endless
  - {run: g, inputs: {trips: 1e18, x: [1]}, timeout: 200us, error: deadline_exceeded}
