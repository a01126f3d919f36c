// Conversion of a text area's content to the fields of a search request.

/** For a procedure model, each non-blank line is a step. The server splits a single line into sentences. */
export function buildTextQuery(content, modelKind) {
  const text = content.trim();
  if (modelKind !== "procedure" || !text.includes("\n")) return { text };
  return { steps: text.split("\n").filter((line) => line.trim()) };
}
