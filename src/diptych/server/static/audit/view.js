// The Audit view: trace, withdrawals, and a version's verification and documents.

import { renderDocumentButtons } from "../common/documents.js";
import { getElement, replaceContent } from "../common/dom.js";
import { followLog, setVersionOptions } from "../common/log.js";
import "./trace.js";
import "./verification.js";
import { showWithdrawals } from "./withdrawals.js";

const versionSelect = getElement("verify").elements.version;

export const refreshAudit = followLog((log) => {
  const showDocumentButtons = () => replaceContent(getElement("audit-documents"), renderDocumentButtons(log.name, versionSelect.value));
  setVersionOptions(versionSelect, log);
  versionSelect.onchange = showDocumentButtons;
  showDocumentButtons();
  showWithdrawals();
});
