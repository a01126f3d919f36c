// The entries of the promotion history.

import { createChip, createElement } from "../common/dom.js";
import { formatAttribution, formatCount } from "../common/format.js";

const TRANSITION_FORMATTERS = {
  promote: ({ from, to }) => `Promoted version ${to}${from ? `, replacing version ${from}` : ""}`,
  rollback: ({ from, to }) => `Rolled back ${from ? `from version ${from} ` : ""}to version ${to}`,
  retire: ({ from }) => `Removed version ${from} from production, leaving no champion`,
};
const EVENT_FORMATTERS = {
  move: (entry) => TRANSITION_FORMATTERS[entry.action](entry),
  approve: ({ version }) => `Approved version ${version}`,
  retire: ({ version }) => `Retired version ${version}`,
  policy: ({ approvals }) => `Requested a policy of ${formatCount(approvals, "approval")}`,
};

export function renderHistory(entries) {
  return entries.length ? entries.map(renderEntry) : createElement("li.muted", "Nothing has been promoted.");
}

function renderEntry(entry) {
  return createElement(
    "li",
    createElement(
      "div.row",
      createElement("strong", EVENT_FORMATTERS[entry.event](entry)),
      entry.override && createChip("override", "warning"),
      createElement("span.end.muted.small", formatAttribution(entry)),
    ),
    entry.reason && createElement("p.muted", entry.reason),
  );
}
