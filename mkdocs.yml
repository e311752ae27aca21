site_name: gp_rl
theme:
  name: material
  font: false
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - tables
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            merge_init_into_class: true
            docstring_options: { warnings: false }
nav:
  - index.md
  - Start here:
      - solver.md
      - laboratory.md
      - raters.md
      - rating-page.md
      - controller.md
      - researchers.md
  - Training:
      - training.md
      - environments.md
      - networks.md
      - tutorial.md
      - scoring.md
      - command.md
      - components.md
      - verdicts.md
      - top.md
      - trust.md
      - reward-model.md
      - posterior.md
      - methods.md
      - gradients.md
  - offline.md
  - reps.md
  - Kernels and models:
      - kernels.md
      - fitting.md
      - extending.md
      - botorch.md
      - covariance.md
  - Measurements:
      - designs.md
      - results.md
      - verdict-results.md
      - quadrature-results.md
      - reps-results.md
      - performance.md
      - claims.md
  - Reference:
      - runs.md
      - limits.md
      - departures.md
      - architecture.md
      - api.md
