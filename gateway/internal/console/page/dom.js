// Everything on the page is built here, from nodes. A string only ever becomes text.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export const byId = (id) => document.getElementById(id);

// html("p.note.warn", …) is a p with two classes. False, null and empty children are left out.
export function html(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  return build(document.createElement(tag), classes.length ? { class: classes.join(" ") } : {}, children);
}

export const link = (href, text) => build(document.createElement("a"), { href }, [text]);

export const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// show touches only what has changed, so that selected text and scroll positions survive a refresh.
export const show = (id, ...children) => patch(byId(id), html("div", children));

function patch(old, wanted) {
  const children = [...wanted.childNodes];
  children.forEach((child, i) => {
    const current = old.childNodes[i];
    if (!current) old.append(child);
    else if (current.cloneNode().isEqualNode(child.cloneNode())) patch(current, child);
    else current.replaceWith(child);
  });
  while (old.childNodes.length > children.length) old.lastChild.remove();
}
