site_name: pangeo-fi
site_description: Which variable mattered, when and where, in climate archives too large for one machine
exclude_docs: "*.py"

theme:
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - index.md
  - Ask:
      - eruption.md
      - teleconnection.md
      - models.md
      - years.md
  - Use:
      - guide.md
      - studies.md
      - inputs.md
      - archives.md
      - ingest.md
      - clusters.md
      - figures.md
      - listenr.md
  - Understand:
      - anomalies.md
      - forecasters.md
      - importance.md
      - findings.md
      - response.md
      - paper.md
      - performance.md
  - Operate:
      - deployment.md
      - sizing.md
  - Look up:
      - study-reference.md
      - api.md
      - format.md
      - architecture.md

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - macros: {module_name: docs/study_reference, render_by_default: false, on_error_fail: true}
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            members_order: source
            separate_signature: true
            filters: ["!^_"]
