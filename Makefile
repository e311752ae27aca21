PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
RATED := runs/rate-demo
SEED := 0

# Python compiles and keeps the modules that are used. Compiling all would slow the install.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo rate test lint docs gpu

demo: $(INSTALLED)
	$(BIN)/gp-rl train InvertedDoublePendulum-v5 --feedback episode --budget 100 --iterations 50 --device cpu

# Goes on where it was left. Delete the folder to begin again.
rate: $(INSTALLED)
	test -f $(RATED)/config.json || $(BIN)/gp-rl train toy --reward external --feedback comparison \
		--budget 40 --rounds 5 --iterations 20 --seed $(SEED) --device cpu --out $(RATED) --instructions \
		"Teach the ball to go to the flag and stay there. Choose the clip in which it keeps closer to the flag." \
		> /dev/null
	@$(BIN)/gp-rl rate $(RATED)

test: $(INSTALLED)
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy gp_rl
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/mkdocs build --strict

# Verifies and measures the code that has yet to run on a GPU.
gpu: $(INSTALLED)
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'torch finds no GPU'"
	GP_RL_GPU_FAST_PATHS=1 $(BIN)/pytest -q -k cuda
	$(BIN)/pip install -c constraints.txt --target .venv/peers --no-deps --upgrade pykeops keopscore pybind11 stable-baselines3
	GP_RL_GPU_FAST_PATHS=1 PYTHONPATH=.venv/peers $(BIN)/python experiments/speed.py covariance ppo methods --device cuda

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile -c constraints.txt -e ".[dev]"
	touch $@
