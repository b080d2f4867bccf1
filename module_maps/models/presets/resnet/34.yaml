blocks: [3, 4, 6, 3]
bottleneck: false
