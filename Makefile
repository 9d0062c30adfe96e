# Short names for the tasks in tasks.py. `make figures ONLY=biped` runs one script, and so does `make bench ONLY=contact`.
PYTHON ?= python3

.PHONY: test compare lint figures bench

test compare lint:
	@$(PYTHON) tasks.py $@

figures bench:
	@$(PYTHON) tasks.py $@ $(ONLY)
