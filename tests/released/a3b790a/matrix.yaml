{"deepspeed":["0.15.4","0.20.3"],"python":"any","torch":"any","cuda":"cpu","ops":["cpu_adam"]}
