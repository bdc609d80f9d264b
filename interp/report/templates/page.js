// The contents mark the section that is being read.
const contents = document.querySelector("nav");
function markPlace() {
  const links = [...contents.querySelectorAll("a")];
  const hasBegun = (link) => document.getElementById(link.getAttribute("href").slice(1)).getBoundingClientRect().top < innerHeight / 3;
  const current = links.findLast(hasBegun) ?? links[0];
  if (current.getAttribute("aria-current") === "true") return;
  for (const link of links) link.setAttribute("aria-current", link === current);
  contents.scrollLeft = current.offsetLeft - (contents.clientWidth - current.offsetWidth) / 2;
}

// A table that is too wide first wraps its cells, and then becomes a list of rows. None is cut off.
function fitTables() {
  for (const table of document.querySelectorAll("table")) {
    for (const layout of ["", "wrapped", "stacked"]) {
      table.className = layout;
      if (table.offsetWidth <= table.parentElement.clientWidth) break;
    }
  }
}

addEventListener("scroll", markPlace);
addEventListener("resize", fitTables);
markPlace();
fitTables();
