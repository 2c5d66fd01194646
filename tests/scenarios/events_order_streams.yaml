# A stream issues its wait only once it has heard of the record.
graphs: {g: {file: models/forked.onnxtxt, options: {nodes: {right: {label: side}}}}}
steps:
  - add: g
  - withhold: EventRecorded
  - {submit: g, name: r, inputs: {x: [-1, 1, -2]}, outputs: {y: [[0, 2]]}}
  - settle
  - {expect: g, pending: r, counts: {streams: 2, events: 1, launches: 1}, messages: [Launch, Launch, StreamDone]}
  - clear_faults
  - wait: r
  - {expect: session, messages: [EventRecorded, StreamDone, CompileSlice, Launch, StreamDone]}
