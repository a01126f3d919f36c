// The explanation of a search hit, with its legend: class probabilities for reports, ingredients for procedures.

import { createChip, createElement } from "../common/dom.js";
import { formatPercentage } from "../common/format.js";

const TOP_CLASS_COUNT = 3;

/** Render the query's column, the hit's column and a legend. Returns null for a report model without labels. */
export function renderExplanation(explanation, direction) {
  const isTextQuery = direction === "t2i";
  const { textRows, imageRows, legend } = explanation.photos
    ? buildProcedureExplanation(explanation, isTextQuery)
    : buildReportExplanation(explanation);
  if (!textRows.length) return null;
  const [textNoun, imageNoun] = explanation.photos ? ["steps", "photos"] : ["text", "images"];
  const renderColumn = (title, rows) => createElement("div", createElement("h4", title), rows);
  return [
    createElement(
      "div.explanation",
      isTextQuery ? renderColumn(`Your ${textNoun}`, textRows) : renderColumn(`Your ${imageNoun}`, imageRows),
      isTextQuery ? renderColumn(`This record's ${imageNoun}`, imageRows) : renderColumn(`This record's ${textNoun}`, textRows),
    ),
    createElement("p.legend.muted.small", legend),
  ];
}

function buildReportExplanation(explanation) {
  return {
    textRows: renderClassProbabilities(explanation.text_classes),
    imageRows: renderClassProbabilities(explanation.image_classes),
    legend: "Each bar is the probability that the model gives to a label. A hit ranks higher when both columns agree.",
  };
}

function renderClassProbabilities(probabilities) {
  return Object.entries(probabilities)
    .sort(([, first], [, second]) => second - first)
    .slice(0, TOP_CLASS_COUNT)
    .map(([label, probability]) => {
      const percentage = formatPercentage(probability);
      const bar = createElement("span.bar", { style: `--probability: ${percentage}` });
      return createElement("div.posterior", createElement("span", label), bar, createElement("span", percentage));
    });
}

function buildProcedureExplanation({ steps, photos }, isTextQuery) {
  const stepNoun = isTextQuery ? "your step" : "its step";
  const getSharedIngredients = (step) => photos.filter((photo) => photo.step === step).flatMap((photo) => photo.shared);
  return {
    textRows: steps.map(({ step, ingredients }) =>
      renderIngredients(`${isTextQuery ? "Your step" : "Step"} ${step}:`, ingredients, getSharedIngredients(step)),
    ),
    imageRows: photos.map(({ photo, step, ingredients, shared }) =>
      renderIngredients(`${isTextQuery ? "Photo" : "Your photo"} ${photo}, aligned with ${stepNoun} ${step}:`, ingredients, shared),
    ),
    legend: [
      renderIngredient("ingredient", true),
      " is both named in a step and seen in the photo aligned with it. ",
      renderIngredient("ingredient", false),
      " is in only one of them.",
    ],
  };
}

const renderIngredient = (name, isShared) => (isShared ? createChip(`✓ ${name}`, "success") : createChip(name));

function renderIngredients(heading, ingredients, sharedIngredients) {
  return createElement(
    "div.row",
    createElement("span", heading),
    ingredients.map((name) => renderIngredient(name, sharedIngredients.includes(name))),
    !ingredients.length && createElement("span.muted", "no known ingredient"),
  );
}
