# Tarvainen and Valpola 2017.
decay: 0.999
