further: 0 1
	test -n "$$GPURUN_RESUME" || touch further
0 1:
	RANK=$@ python plain.py $(HOW)
