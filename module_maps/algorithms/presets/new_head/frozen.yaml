freeze: true
