// The JavaScript half of tables.py: panels and data frames on stdin, cell texts on stdout.
const assert = require('node:assert');
const fs = require('node:fs');
const { lastValueFrom } = require('rxjs');

// Grafana needs a `window`. Once there is one, react-use looks for a whole browser, so it is loaded first.
require('react-use');
globalThis.window = { addEventListener() {} };
globalThis.navigator ??= { languages: ['en'] };
console.info = console.log = console.warn; // Its notices must stay off stdout.
const grafana = require('@grafana/data');

grafana.standardTransformersRegistry.setInit(() =>
  [...new Set(Object.values(grafana.standardTransformers))].map((one) => ({ ...one, transformation: one }))
);
const theme = grafana.createTheme();

function texts(field, frame, { defaults, overrides }) {
  const title = grafana.getFieldDisplayName(field, frame);
  const changes = overrides.filter(({ matcher }) => matcher.options === title).flatMap((one) => one.properties);
  const config = { ...defaults, ...Object.fromEntries(changes.map(({ id, value }) => [id, value])) };
  const display = grafana.getDisplayProcessor({ field: { ...field, config }, theme });
  return [title, Array.from(field.values, (value) => grafana.formattedValueToString(display(value)))];
}

async function draw({ panel, frames }) {
  for (const field of frames.flatMap((frame) => frame.fields).filter(({ type }) => type === 'number')) {
    field.values = field.values.map(Number);
  }
  const began = performance.now();
  const merged = await lastValueFrom(grafana.transformDataFrame(panel.transformations, frames));
  const seconds = (performance.now() - began) / 1000;
  assert.equal(merged.length, 1, `${panel.title} is not one table`);
  const columns = merged[0].fields.map((field) => texts(field, merged[0], panel.fieldConfig));
  const rows = Array.from({ length: merged[0].length }, (_, index) =>
    Object.fromEntries(columns.map(([title, cells]) => [title, cells[index]]))
  );
  return { rows, seconds };
}

(async () => {
  const drawn = [];
  for (const job of JSON.parse(fs.readFileSync(0, 'utf8'))) drawn.push(await draw(job));
  process.stdout.write(JSON.stringify(drawn));
})();
