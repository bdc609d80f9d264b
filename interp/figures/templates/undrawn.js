// Draws the figures that could not be drawn where the page was written.
for (const place of document.querySelectorAll(".undrawn")) {
  const spec = JSON.parse(place.dataset.spec);
  const { view } = await vegaEmbed(document.createElement("div"), spec, { actions: false });
  const svg = await view.toSVG();
  view.finalize();
  // A figure's first drawing is its wide one, which is the one to download.
  const link = place.closest("figure").querySelector('a[download$=".svg"][href=""]');
  if (link) link.href = `data:image/svg+xml,${encodeURIComponent(svg)}`;
  place.outerHTML = svg;
}
