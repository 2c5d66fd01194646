# A node that no engine may take fails every request that shares the compilation, and names the node.
session: {devices: "sim:910b2"}
graphs: {g: {file: models/sliced.onnxtxt, options: {host_fallback: false}}}
steps:
  - add: g
  - {submit: g, count: 3, inputs: {x: [1]}, error: unsupported, says: find}
  - settle
  - {expect: g, counts: {failed: 3, variants: 0}}
