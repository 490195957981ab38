// Load the dataset's documents, and say what is being loaded.

const KEPT_DOCUMENTS = 200;
const loaded = new Map();
const waiting = [];

export async function whileLoading(what, promise) {
  const status = document.getElementById("status");
  const show = () => {
    status.textContent = waiting.length ? `Loading ${waiting[0]}…` : "";
  };
  waiting.push(what);
  show();
  try {
    return await promise;
  } finally {
    waiting.splice(waiting.indexOf(what), 1);
    show();
  }
}

/** Null if there is no such document. */
export async function fetchDocument(path) {
  const response = await fetch(`data/${path}`, { cache: "no-cache" }).catch(() => {
    throw new Error("The server does not answer. If `hubpub explore` has stopped, start it again.");
  });
  if (response.ok) return response.json();
  if (response.status === 404) return null;
  const reply = await response.json().catch(() => ({}));
  throw new Error(reply.error ?? `The server answered with ${response.status}.`);
}

export function load(path, what) {
  if (!loaded.has(path)) {
    if (loaded.size >= KEPT_DOCUMENTS) loaded.delete(loaded.keys().next().value);
    const loading = whileLoading(what, fetchDocument(path));
    loading.catch(() => loaded.delete(path));
    loaded.set(path, loading);
  }
  return loaded.get(path);
}

export const forget = () => loaded.clear();

export async function loadSteps(run) {
  return (await load(`${run.key}/steps.json`, `the list of ${run.id}'s steps`))?.steps ?? [];
}

export async function loadTasks() {
  return (await load("benchmarks.json", "the benchmark results")).tasks;
}

/** A step's sections, one for each mode. `source` is a run, or a benchmark result, which has only step 0. */
export async function loadSections(source, step) {
  const what = source.id ? `step ${step} of ${source.id}` : `the problems of ${source.model}`;
  const sections = (await load(`${source.key}/${step}.json`, what))?.sections ?? [];
  for (const section of sections) {
    Object.assign(section, { source, step });
    for (const [at, group] of section.groups.entries()) Object.assign(group, { at, section, source, step });
  }
  return sections;
}

export async function loadTranscript(group) {
  const [part, at] = group.part;
  const transcripts = await load(`${group.source.key}/${group.step}-${part}.json`, "the rollouts");
  if (transcripts) return transcripts[at];
  // An exported site may have all of a step's scores, and only some of its text.
  const nothing = { prompt: [], answer: [], images: [], truths: [], fields: [] };
  const prompt = [["note", "", "This prompt's text is left out here, or has changed since the page was loaded."]];
  return { ...nothing, isLeftOut: true, prompt, rollouts: group.lengths.map(() => nothing) };
}
