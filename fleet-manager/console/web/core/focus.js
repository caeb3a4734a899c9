// Live lists reorder, and buttons go once they are pressed. Neither may leave the keyboard somewhere unexpected.

/** @param {() => void} change */
export function keepingFocus(change) {
  const focused = document.activeElement;
  const href = focused?.getAttribute("href");
  /** @type {HTMLElement[]} Nearest first. */
  const around = [];
  for (let parent = focused?.parentElement; parent; parent = parent.parentElement) around.push(parent);
  change();
  if (focused?.isConnected && focused.getAttribute("href") === href) return;
  const near = around.filter((element) => element.isConnected && element.closest("main"));
  const find = (/** @type {HTMLElement} */ element) => element.querySelector(`a[href="${CSS.escape(href ?? "")}"]`);
  const next = near.map(find).find(Boolean) ?? near[0];
  if (!(next instanceof HTMLElement)) return;
  if (next.tabIndex < 0) next.tabIndex = -1;
  next.focus({ preventScroll: true });
}
