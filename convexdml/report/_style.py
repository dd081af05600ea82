"""The page's style sheet."""

STYLE = """
body { max-width: 60rem; margin: 0 auto; padding: 2rem 1.25rem; background: #fff; color: #1f2328;
  font: 15px/1.5 system-ui, sans-serif; overflow-wrap: break-word; }
h1 { margin: 0; font-size: 1.7rem; }
h2 { margin: 2.2rem 0 0.2rem; font-size: 1.15rem; }
p { margin: 0.2rem 0 0.8rem; color: #59636e; }
img { width: 100%; }
.verdict { margin: 1.2rem 0 0; padding: 0.8rem 1rem; border-left: 5px solid #b07500;
  background: #fdf6e7; color: inherit; font-size: 1.1rem; }
.helped { border-color: #1f883d; background: #edf8f0; }
.examples tbody tr:first-child > * { font-weight: 700; border-top: 2px solid #c9d0d7; }
.examples th { white-space: nowrap; }
.scroll { overflow-x: auto; }
section { min-width: 0; break-inside: avoid; }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(22rem, 100%), 1fr));
  column-gap: 2.5rem; }
dl { display: flex; flex-wrap: wrap; gap: 0.75rem; margin: 1.2rem 0 0; }
dl div { flex: 1 1 auto; padding: 0.6rem 0.9rem; border-radius: 6px; background: #f3f5f7; }
dt { color: #59636e; font-size: 0.85rem; }
dd { margin: 0; font-size: 1.25rem; font-weight: 600; }
table { width: 100%; border-collapse: collapse; font-size: 0.88rem;
  font-variant-numeric: tabular-nums; }
th, td { padding: 0.25rem 0.9rem 0.25rem 0; border-bottom: 1px solid #e4e8ec; vertical-align: top; }
tbody th { font-weight: 400; }
.pair th { min-width: 6.5rem; overflow-wrap: anywhere; }
summary { margin: 0.6rem 0; color: #59636e; cursor: pointer; }
.bar { display: block; min-width: 5rem; padding-left: 0.3rem;
  background: linear-gradient(to right, #a9d3ee var(--share), #f3f5f7 0); }
footer { margin-top: 2.5rem; color: #59636e; font-size: 0.85rem; }
"""
