# DeVries and Taylor 2017: 16 pixels of 32.
length: 0.5
