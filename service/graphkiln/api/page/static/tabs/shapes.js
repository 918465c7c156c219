// The fields in which a person gives one input's shape: a number for each open dimension.
"use strict";

const UNKNOWN_SIZE = -1;
const VARIABLE_DTYPES = ["float32", "float64", "float16", "bfloat16", "int32", "int64", "bool"];

/** Returns `{element, spec}`. `spec()` is empty while the person has said nothing of the input. */
function shapeFields(input, wasGiven) {
  const name = input.key || input.name;
  const sizes = input.shape.map(Number);
  const isOpen = input.unknown_rank || sizes.includes(UNKNOWN_SIZE);
  // Such as a table's handle, which has no sizes.
  const isOpaque = input.dtype === "resource" && !input.needs_shape;
  if (isOpaque || (!isOpen && !wasGiven)) return { element: h("code", input.spec), spec: () => "" };

  const dimensions = h("span.row");
  const dtypes = input.dtype === "resource" && h(
    "select",
    { ariaLabel: `${name}, dtype` },
    VARIABLE_DTYPES.map((each) => new Option(each)),
  );
  let isTouched = input.needs_shape || wasGiven;

  function addDimension(size) {
    const field = h("input.size", {
      type: "number",
      min: 0,
      placeholder: "?",
      value: size === UNKNOWN_SIZE ? "" : size,
      required: input.needs_shape,
      // What the graph itself fixes is no choice.
      disabled: size !== UNKNOWN_SIZE && !wasGiven,
      ariaLabel: `${name}, size ${dimensions.children.length + 1}`,
    });
    dimensions.append(field);
    return field;
  }

  const changing = (change) => () => {
    isTouched = true;
    change();
  };
  const rankButtons = (input.unknown_rank || wasGiven) && [
    button("+", changing(() => addDimension(UNKNOWN_SIZE).focus()), {
      ariaLabel: `${name}, add a dimension`,
      title: "Add a dimension",
    }),
    button("−", changing(() => dimensions.lastChild?.remove()), {
      ariaLabel: `${name}, remove a dimension`,
      title: "Remove a dimension; a scalar has none",
    }),
  ];
  for (const size of input.unknown_rank ? [UNKNOWN_SIZE] : sizes) addDimension(size);

  function spec() {
    const given = Array.from(dimensions.children, ({ value }) => (value ? Number(value) : "?"));
    // The one blank field of an unknown rank is an invitation, and not a rank.
    const saysNothing = input.unknown_rank && given.join() === "?";
    if (!isTouched || saysNothing) return "";
    return `${dtypes ? `resource:${dtypes.value}` : input.dtype}[${given}]`;
  }

  const hints = [
    isOpen && !input.needs_shape && "optional",
    input.unknown_rank && "any number of dimensions",
  ];
  const element = h(
    "span.row.shape",
    { oninput: () => (isTouched = true) },
    dtypes || h("code", input.dtype),
    dimensions,
    rankButtons,
    h("small", hints.filter(Boolean).join(", ")),
  );
  return { element, spec };
}
