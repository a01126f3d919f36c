// Formatting of numbers and times.

export const formatTimestamp = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export const formatAttribution = ({ at, by }) => `${formatTimestamp(at)}, by ${by}`;

export const formatCount = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export const formatScore = (value) => value?.toFixed(3) ?? "–";

export const formatInterval = (interval) => interval.map(formatScore).join("–");

export const formatPercentage = (fraction) => `${Math.round(100 * fraction)}%`;

/** Adapt a refusal, which is written for a terminal: omit the checks that passed, and the advice on options. */
export const formatRefusal = (message) =>
  message.replace(/^ +ok .*\n?/gm, "").replace(/add --override --reason TEXT/, "override the gate in the Promote dialog");

/** Format the time between two timestamps in milliseconds. `end` is null while the activity lasts. */
export function formatDuration({ start, end }) {
  const seconds = Math.max(0, ((end ?? Date.now()) - start) / 1000);
  return seconds < 90 ? `${seconds.toFixed(seconds < 10 ? 1 : 0)} s` : `${Math.round(seconds / 60)} min`;
}
