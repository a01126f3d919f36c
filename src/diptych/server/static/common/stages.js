// The chip that shows a version's stage.

import { createChip } from "./dom.js";

const STAGE_TONES = { champion: "success", retired: "error", failed: "error", inconclusive: "warning", "awaiting approval": "warning" };

export const renderStage = (stage) => createChip(stage, STAGE_TONES[stage]);
