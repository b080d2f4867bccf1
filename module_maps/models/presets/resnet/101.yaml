blocks: [3, 4, 23, 3]
bottleneck: true
