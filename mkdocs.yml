site_name: dcorlab
site_description: Measure and minimize dependence between learned representations
strict: true
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

theme:
  name: material
  font: false  # the pages then ask no other host for anything
  features: [content.code.copy, navigation.sections, navigation.footer]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - toc:
      permalink: true
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [core]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false

nav:
  - Start: index.md
  - Concepts: concepts.md
  - Guides:
      - How alike are they?: guides/compare.md
      - What changed?: guides/diff.md
      - What does one know?: guides/information.md
      - How redundant is it?: guides/redundancy.md
      - Independent components: guides/components.md
      - Which samples are similar?: guides/neighbours.md
      - Where does it look?: guides/maps.md
      - Language models: guides/language-models.md
      - Training jobs: guides/training.md
      - In your own training: guides/own-training.md
      - The dashboard: dashboard.md
  - Reference:
      - Glossary: glossary.md
      - python.md
      - reference.md
      - samples.md
      - data.md
      - models.md
      - statistics.md
      - compare.md
      - diff.md
      - information.md
      - redundancy.md
      - components.md
      - neighbours.md
      - maps.md
      - training.md
      - api.md
      - deployment.md
  - Measurements:
      - performance.md
      - results.md
  - Architecture: architecture.md
