"""The page's Jinja template."""

MARKUP = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>Findings of {{ site }}</title>
<style>
* { box-sizing: border-box; } [hidden] { display: none !important; }
html { scroll-padding: 1rem 0 6rem; }
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 1240px;
       margin: 1.2rem auto 0; padding: 0 1rem; overflow-wrap: anywhere; }
h1 { font-size: 1.6rem; margin: 0 0 .2rem; } p { color: #555; margin: .1rem 0 .5rem; }
summary { cursor: pointer; } small { display: block; color: #555; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: break-word; }
th, td { text-align: left; padding: .2rem 1rem .2rem 0; border-bottom: 1px solid #ddd; }
kbd { font: inherit; border: 1px solid #bbb; border-radius: 3px; padding: 0 .3rem; color: #1c1c1c; }
button, select, input { font: inherit; color: inherit; background: #fff; border: 1px solid #888;
                        border-radius: 4px; padding: .3rem .5rem; max-width: 100%; }
button:enabled { cursor: pointer; } button:disabled { opacity: .4; }
form, nav, footer { display: flex; flex-wrap: wrap; gap: .4rem .6rem; align-items: end; margin: .7rem 0; }
label { display: grid; font-size: .85rem; } label > * { width: 10.4rem; height: 2rem; }
nav { justify-content: center; align-items: center; }
main { display: grid; grid-template-columns: repeat(auto-fill, minmax(165px, 1fr)); gap: .6rem; }
main.texts { grid-template-columns: repeat(auto-fill, minmax(min(100%, 280px), 1fr)); }
article { display: flex; flex-direction: column; gap: .3rem; padding: .35rem; font-size: .85rem; min-width: 0;
          border: 2px solid #ddd; border-radius: 6px; }
article:focus-within { outline: 3px solid #0072b2; outline-offset: 1px; }
article.pair { grid-column: span 2; }
@media (max-width: 620px) { article.pair { grid-column: 1 / -1; } }
@media (hover: none) { #keys { display: none; } article button { min-height: 2.5rem; } }
article.changed { border-color: #007a59; background: #e9f7f1; } article.kept { background: #eee; }
article > div { display: flex; gap: .25rem; } article > div > * { flex: 1; min-width: 0; margin: 0; }
article button { padding: .3rem 0; } button[aria-pressed=true], #save { background: #005a8d; color: #fff; }
img { display: block; width: 100%; aspect-ratio: 1; }
q { display: block; background: #f2f5f7; padding: .4rem; white-space: pre-wrap; quotes: none;
    max-height: 22rem; overflow-y: auto; }
article p { margin: auto 0 0; font-weight: 600; color: #1c1c1c; }
footer { position: sticky; bottom: 0; margin: 0 -1rem; padding: .5rem 1rem; background: #fff;
         align-items: center; font-size: .9rem; border-top: 1px solid #ddd; }
footer div { flex: 1; min-width: 7rem; } #notice { color: #a33; display: block; }
dialog { width: 22rem; border: 1px solid #888; border-radius: 6px; margin-top: 10vh; }
dialog label > * { width: 100%; }
#labels { display: grid; gap: .2rem; margin: .5rem 0; max-height: 50vh; overflow-y: auto; padding: 2px; }
#labels button { text-align: left; } #labels button:first-child { background: #e3f0f8; }
</style></head><body>
<h1>Findings of {{ site }}</h1>
<p>{{ "{:,}".format(found) }} of {{ "{:,}".format(samples) }} samples ({{ "{:.1%}".format(found / samples) }})
look wrong. {{ truth }} {{ table }} lists them too.</p>
{% if found %}<p>Decide on them, save the file, and give it to the next run as <i>corrections</i>. This
browser remembers your choices, and your data is never changed.
{% if tested %}Choices on test samples apply only if that run sets <i>correct-test</i>.{% endif %}</p>
<p id="keys"><kbd>A</kbd> accept, <kbd>R</kbd> reject, <kbd>L</kbd> another label, <kbd>X</kbd> leave out,
<kbd>C</kbd> clear, <kbd>U</kbd> undo, <kbd>←</kbd> <kbd>→</kbd> move, <kbd>F</kbd> filters,
<kbd>Esc</kbd> back from them, <kbd>S</kbd> save</p>
{% if pairs %}<details><summary>Labels that this site confuses</summary>
<table><tr><th>labeled</th><th>looks like</th><th>samples</th><th>of that label</th></tr>
{% for given, suggested, count, share in pairs %}<tr><td>{{ given }}</td><td>{{ suggested }}</td>
<td>{{ "{:,}".format(count) }}</td><td>{{ "{:.0%}".format(share) }}</td></tr>{% endfor %}</table></details>
{% endif %}<noscript>The review needs JavaScript.</noscript>
<form id="filters" autocomplete="off">
<label>Issue<select id="issue"><option value="">any</option></select></label>
<label>Labeled as<select id="label"><option value="">any</option></select></label>
<label>Score at least<input id="score" type="number" min="0.5" max="1" step="0.05" value="0.5"></label>
<label>Decision<select id="state"><option value="">any</option><option value="open">open</option>
<option value="changed">corrected</option><option value="kept">rejected</option></select></label>
<button type="button" id="all"></button></form>
<main id="cards"></main>
<nav><button id="back">Previous</button><span id="range"></span><button id="on">Next</button></nav>
<footer><div role="status"><span id="progress"></span><span id="notice"></span></div>
<button id="undo">Undo</button><button id="save">Save corrections</button></footer>
<dialog id="chooser"><label>Type a label, and press Enter<input id="typed" autocomplete="off"></label>
<div id="labels"></div><button id="drop">Leave it out</button> <button id="cancel">Cancel</button></dialog>
<script type="application/json" id="data">{{ data | tojson }}</script>
<script>{{ script | safe }}</script>{% endif %}</body></html>
"""
