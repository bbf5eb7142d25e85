// Marks the link of the section in the viewport, and opens the same section in an adjacent period.

let currentSectionId = "summary";

const sectionObserver = new IntersectionObserver(
  (entries) => {
    currentSectionId = entries.findLast((entry) => entry.isIntersecting)?.target.id ?? currentSectionId;
    for (const link of document.querySelectorAll("nav a[href^='#']")) {
      link.ariaCurrent = link.hash === `#${currentSectionId}` ? "location" : null;
      if (link.ariaCurrent) link.parentNode.scrollLeft = link.offsetLeft - innerWidth / 2;
    }
  },
  // The observed line is below the sticky bar, where a link to a section scrolls it.
  { rootMargin: "-25% 0px -74% 0px" },
);

function updatePeriodLink(event) {
  const showsPage = currentSectionId === "pages" && location.hash.startsWith("#page=");
  const sectionFragment = currentSectionId === "summary" ? "" : currentSectionId;
  event.currentTarget.hash = showsPage ? location.hash : sectionFragment;
}

document.querySelectorAll("main > section").forEach((section) => sectionObserver.observe(section));
for (const link of document.querySelectorAll(".periods a[rel]")) link.onpointerdown = link.onclick = updatePeriodLink;
