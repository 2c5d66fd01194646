# A request that fails after it has appended its row leaves the cache as it was. Only the rows cross to the device.
session: {devices: "sim:910b2"}
graphs:
  g: {file: models/append.onnxtxt, options: {variables: [{name: kv, input: past, output: present, capacity: 2}]}}
steps:
  - add: g
  - {set_variable: kv, value: {shape: [2, 0, 8]}}
  - {run: g, inputs: {x: {shape: [2, 1, 8], values: 1}}, outputs: {y: 16}}
  - {fault: kernel_fails, node: sum}
  - {run: g, inputs: {x: {shape: [2, 1, 8], values: 9}}, error: internal}
  - {run: g, inputs: {x: {shape: [2, 1, 8], values: 2}}, outputs: {y: 48}}
  - {expect: g, counts: {moved_bytes: 0, bytes_to_device: 192, bytes_to_host: 12}}
  - {run: g, inputs: {x: {shape: [2, 1, 8], values: 3}}, outputs: {y: 96}}
  - {expect: g, counts: {moved_bytes: 128, bytes_to_device: 256}}
