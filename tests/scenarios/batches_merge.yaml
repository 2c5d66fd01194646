# Queued requests run as one, a lone one does not wait, and a bad one fails alone.
graphs: {g: {file: models/lookup.onnxtxt, options: {max_batch: 8, max_in_flight: 1}}}
steps:
  - add: g
  - {run: g, inputs: {index: [0]}, outputs: {y: [10]}}
  - fault: kernel_hangs
  - {submit: g, inputs: {index: [0]}}
  - settle
  - {submit: g, count: 3, inputs: {index: [1]}, outputs: {y: [20]}}
  - {submit: g, inputs: {index: [2, 0]}, outputs: {y: [30, 10]}}
  - settle
  - clear_faults
  - settle
  - {expect: g, counts: {batched: 4, launches: 3}}
  - {submit: g, count: 3, inputs: {index: [1]}, outputs: {y: [20]}}
  - {submit: g, inputs: {index: [7]}, error: invalid_argument}
  - {submit: g, name: dropped, inputs: {index: [0]}, error: [ok, cancelled]}
  - {submit: g, count: 3, inputs: {index: [2]}, outputs: {y: [30]}}
  - jobs: 40
  - cancel: dropped
