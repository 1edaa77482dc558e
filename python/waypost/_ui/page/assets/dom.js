const byId = (id) => document.getElementById(id);

// Strings become text nodes. Only Plotly parses markup, and users' text reaches it escaped.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function styled(made, style) {
  Object.assign(made.style, style);
  return made;
}

const tile = (figure, meaning) =>
  element("div", { className: "card" }, element("b", {}, figure), element("span", { className: "muted" }, meaning));
