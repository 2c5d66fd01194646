# A node crashes, then another freezes, then the third is cut off, each at any moment. No request is lost, and each node
# comes back.
session: {nodes: [a, b, c], distribute: replicate}
graphs: {g: models/layers.onnxtxt}
steps:
  - add: g
  - {submit: g, name: first, count: 8, inputs: {x: [[1, 2], [3, 4]]}}
  - jobs: 600
  - {fault: node_crashes, node: b}
  - wait: first
  - {submit: g, name: second, count: 8, inputs: {x: [[5, 6]]}}
  - jobs: 300
  - {fault: node_freezes, node: a}
  - advance: 3500ms
  - {expect: session, ended: [second], counts: {available_devices: 1}}
  - clear_faults
  - advance: 4s
  - {expect: session, counts: {available_devices: 3}}
  - {submit: g, name: third, count: 8, inputs: {x: [[7, 8]]}}
  - jobs: 600
  - {fault: node_cut_off, node: c}
  - advance: 3500ms
  - {expect: session, ended: [third]}
  # What the node had sent meanwhile now arrives late.
  - clear_faults
  - advance: 4s
  - {expect: g, counts: {succeeded: 24, failed: 0, available_devices: 3}}
