blocks: [3, 8, 36, 3]
bottleneck: true
