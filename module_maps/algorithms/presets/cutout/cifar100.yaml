# DeVries and Taylor 2017: 8 pixels of 32.
length: 0.25
