// Added to a copy of the page: looks and clicks as a reader would, and leaves what it saw as JSON.
{
  const all = selector => [...document.querySelectorAll(selector)];
  // Clicks whatever is on top at some point of the element, if that is the element.
  const click = selector => {
    for (const element of all(selector)) {
      element.scrollIntoView({ block: "nearest", inline: "nearest" });
      const { left, top, width, height } = element.getBoundingClientRect();
      const hit = document.elementFromPoint(left + width / 2, top + height / 2);
      if (!element.contains(hit)) continue;
      hit.dispatchEvent(new MouseEvent("click", { bubbles: true }));
      return document.getElementById("details").textContent;
    }
    return "";
  };
  const view = document.querySelector("main").getBoundingClientRect();
  const names = all(".name text:first-of-type");
  const boxes = names.map(name => name.getBoundingClientRect());
  const escape = sign => `\\u00${sign.charCodeAt(0).toString(16)}`;
  const seen = {
    headline: document.querySelector("h1").textContent,
    lanesInView: boxes.filter(box => box.top >= view.top - 1 && box.bottom <= view.bottom + 1).length,
    laneHeight: boxes[1].top - boxes[0].top,
    textSize: parseFloat(getComputedStyle(names[0]).fontSize),
    highlighted: all(".name.cycle text:first-of-type").map(name => name.textContent),
    waitArrows: all("#endings .waits").length,
    message: click("#lanes .message"),
    lost: click("#lanes .lost"),
    fault: click("#lanes .fault"),
    ending: click(".ending.cycle"),
    images: all("img").length,
    loaded: performance.getEntriesByType("resource").length + all("[src], [href]").length,
  };
  document.documentElement.textContent = `PROBE${JSON.stringify(seen).replace(/[<>&]/g, escape)}PROBE`;
}
