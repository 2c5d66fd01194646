# A plan that wants more streams than the device has left is compiled again for fewer.
session: {devices: "sim:910b2"}
graphs: {g: {file: models/branches.onnxtxt, options: {streams: path-cover, fuse: false}}}
steps:
  - add: g
  - {fault: no_streams, skip: 1, times: -1}
  - {run: g, inputs: {x: [-1, 1]}, outputs: {y: [1, 0]}}
  - {expect: g, counts: {compiles: 2, streams: 2.., leased_streams: 1}}
