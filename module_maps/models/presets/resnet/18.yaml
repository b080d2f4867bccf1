blocks: [2, 2, 2, 2]
bottleneck: false
